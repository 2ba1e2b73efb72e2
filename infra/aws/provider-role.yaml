AWSTemplateFormatVersion: "2010-09-09"
Description: The role with which one nodetide stack rents machines in this account. Deploy it once, in any region.

# Each caller is trusted under one session name only, and each right is for the names that need it.
# `make test-iam` holds these rights against those of template.yaml.

Parameters:
  StackName:
    Type: String
    AllowedPattern: "[a-z][a-z0-9-]{0,31}"
    Description: The nodetide stack's name. The role can end the machines of any stack of that name in these regions.
  Regions:
    Type: CommaDelimitedList
    AllowedPattern: "[a-z]+(-[a-z]+)+-[0-9]+"
    Description: The regions in which it may launch. Keep one listed until its machines are gone.
  FunctionRoleArns:
    Type: CommaDelimitedList
    Default: ",,,"
    Description: The output of that name, for a stack on AWS.
  AzureUserArn:
    Type: String
    Default: ""
    Description: For a stack on Azure instead, the user whose keys it has. Its functions share one identity.
  AdministratorArn:
    Type: String
    Default: ""
    Description: A role or user that may run plan and adopt here. It can give any machine the stack's tag.
  InstanceRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The roles behind the templates' instance profiles in this account.
  VolumeKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Your own keys that encrypt the machines' images or volumes.
  ImageParameterArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Your own Systems Manager parameters that templates may give as imageId. An ARN may end in *.

Conditions:
  OnAws: !Not [!Equals [!Join ["", !Ref FunctionRoleArns], ""]]
  OnAzure: !Not [!Equals [!Ref AzureUserArn, ""]]
  HasAdministrator: !Not [!Equals [!Ref AdministratorArn, ""]]
  HasInstanceRoles: !Not [!Equals [!Join ["", !Ref InstanceRoleArns], ""]]
  HasVolumeKeys: !Not [!Equals [!Join ["", !Ref VolumeKeyArns], ""]]
  HasImageParameters: !Not [!Equals [!Join ["", !Ref ImageParameterArns], ""]]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - !If
            - OnAws
            - Effect: Allow
              Principal: {AWS: !Select [0, !Ref FunctionRoleArns]}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-create_request}}
            - !Ref AWS::NoValue
          - !If
            - OnAws
            - Effect: Allow
              Principal: {AWS: !Select [1, !Ref FunctionRoleArns]}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-reconcile_status}}
            - !Ref AWS::NoValue
          - !If
            - OnAws
            - Effect: Allow
              Principal: {AWS: !Select [2, !Ref FunctionRoleArns]}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-terminate_nodes}}
            - !Ref AWS::NoValue
          - !If
            - OnAws
            - Effect: Allow
              Principal: {AWS: !Select [3, !Ref FunctionRoleArns]}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-archive_history}}
            - !Ref AWS::NoValue
          - !If
            - OnAzure
            - Effect: Allow
              Principal: {AWS: !Ref AzureUserArn}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-stack}}
            - !Ref AWS::NoValue
          - !If
            - HasAdministrator
            - Effect: Allow
              Principal: {AWS: !Ref AdministratorArn}
              Action: sts:AssumeRole
              Condition: {StringEquals: {"sts:RoleSessionName": nodetide-administrator}}
            - !Ref AWS::NoValue
      Policies:
        - PolicyName: provider
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: LookUp
                Effect: Allow
                Action:
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeHosts
                  - ec2:DescribeImages
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribePlacementGroups
                  - ec2:DescribeSpotPriceHistory
                  - ec2:DescribeSubnets
                Resource: "*"
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: Prices
                Effect: Allow
                Action: pricing:GetProducts
                Resource: "*"
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
              - Sid: LaunchOnlyWithOurTag
                Effect: Allow
                Action: [ec2:RunInstances, ec2:CreateFleet, ec2:CreateLaunchTemplate]
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:RequestTag/nodetide:stack": !Ref StackName
              - Sid: LaunchFrom
                Effect: Allow
                Action: [ec2:RunInstances, ec2:CreateFleet, ec2:StartInstances]
                NotResource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: TagOnlyOnCreate
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:*:*:*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    ec2:CreateAction: [RunInstances, CreateFleet, CreateLaunchTemplate]
              - Sid: Restart
                Effect: Allow
                Action: ec2:StartInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:ResourceTag/nodetide:stack": !Ref StackName
              - Sid: ResolvePublicImageNames
                Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:*::parameter/aws/service/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: FirstSpotOrFleet
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                  StringEquals:
                    iam:AWSServiceName: [spot.amazonaws.com, ec2fleet.amazonaws.com]
              - !If
                - HasImageParameters
                - Sid: ResolveOwnImageNames
                  Effect: Allow
                  Action: ssm:GetParameters
                  Resource: !Ref ImageParameterArns
                  Condition:
                    StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                    StringEquals:
                      aws:RequestedRegion: !Ref Regions
                - !Ref AWS::NoValue
              - !If
                - HasInstanceRoles
                - Sid: PassInstanceRoles
                  Effect: Allow
                  Action: iam:PassRole
                  Resource: !Ref InstanceRoleArns
                  Condition:
                    StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"]}
                    StringEquals:
                      iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]
                - !Ref AWS::NoValue
              - !If
                - HasVolumeKeys
                - Sid: VolumeKeys
                  Effect: Allow
                  Action:
                    - kms:CreateGrant
                    - kms:Decrypt
                    - kms:DescribeKey
                    - kms:GenerateDataKeyWithoutPlaintext
                    - kms:ReEncryptFrom
                    - kms:ReEncryptTo
                  Resource: !Ref VolumeKeyArns
                  Condition:
                    StringLike: {"aws:userid": ["*:nodetide-create_request", "*:nodetide-stack"], "kms:ViaService": ec2.*.amazonaws.com}
                - !Ref AWS::NoValue
              - Sid: Watch
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus, ec2:DescribeCapacityReservations]
                Resource: "*"
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-administrator", "*:nodetide-reconcile_status", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: ReadOnlyOurConsoles
                Effect: Allow
                Action: ec2:GetConsoleOutput
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-reconcile_status", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:ResourceTag/nodetide:stack": !Ref StackName
              - Sid: LabelOnlyOurs
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-reconcile_status", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:ResourceTag/nodetide:stack": !Ref StackName
                  ForAllValues:StringEquals: {"aws:TagKeys": ["nodetide:host"]}
              - Sid: LookBeforeEnding
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus]
                Resource: "*"
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-terminate_nodes", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: EndOnlyOurs
                Effect: Allow
                Action: [ec2:TerminateInstances, ec2:StopInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-terminate_nodes", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:ResourceTag/nodetide:stack": !Ref StackName
              - Sid: ListLaunchTemplates
                Effect: Allow
                Action: ec2:DescribeLaunchTemplates
                Resource: "*"
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-archive_history", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
              - Sid: TidyOnlyOurs
                Effect: Allow
                Action: ec2:DeleteLaunchTemplate
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:launch-template/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-archive_history", "*:nodetide-stack"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions
                    "aws:ResourceTag/nodetide:stack": !Ref StackName
              - Sid: Adopt
                Effect: Allow
                Action: [ec2:CreateTags, ec2:DeleteTags]
                Resource: !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {"aws:userid": ["*:nodetide-administrator"]}
                  StringEquals:
                    aws:RequestedRegion: !Ref Regions

Outputs:
  RoleArn:
    Description: Give this as a provider's roleArn, and list it in the stack's ProviderRoleArns.
    Value: !GetAtt Role.Arn
